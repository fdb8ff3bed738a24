<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3" gp_index="1">
 <object type="Package" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="2">
  <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="3"/>
  <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="4"/>
  <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1" gp_index="5"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-1f]" gp_index="6">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-17]" pci_busid="0000:10:01.0" gp_index="7">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-17]" pci_busid="0000:11:00.0" gp_index="8">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0" gp_index="9">
      <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="10">
       <object type="OSDev" name="rdmap28s0" osdev_type="3" gp_index="11"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0" gp_index="12">
      <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="13">
       <object type="OSDev" name="rdmap29s0" osdev_type="3" gp_index="14"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[15-15]" pci_busid="0000:12:02.0" gp_index="15">
      <object type="PCIDev" pci_busid="0000:15:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="16">
       <object type="OSDev" name="rdmap30s0" osdev_type="3" gp_index="17"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[16-16]" pci_busid="0000:12:03.0" gp_index="18">
      <object type="PCIDev" pci_busid="0000:16:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="19">
       <object type="OSDev" name="rdmap31s0" osdev_type="3" gp_index="20"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[17-17]" pci_busid="0000:12:04.0" gp_index="21">
      <object type="PCIDev" pci_busid="0000:17:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="22"/>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[20-2f]" gp_index="23">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[21-27]" pci_busid="0000:20:01.0" gp_index="24">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[22-27]" pci_busid="0000:21:00.0" gp_index="25">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" gp_index="26">
      <object type="PCIDev" pci_busid="0000:23:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="27">
       <object type="OSDev" name="rdmap24s0" osdev_type="3" gp_index="28"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" gp_index="29">
      <object type="PCIDev" pci_busid="0000:24:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="30">
       <object type="OSDev" name="rdmap25s0" osdev_type="3" gp_index="31"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[25-25]" pci_busid="0000:22:02.0" gp_index="32">
      <object type="PCIDev" pci_busid="0000:25:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="33">
       <object type="OSDev" name="rdmap26s0" osdev_type="3" gp_index="34"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[26-26]" pci_busid="0000:22:03.0" gp_index="35">
      <object type="PCIDev" pci_busid="0000:26:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="36">
       <object type="OSDev" name="rdmap27s0" osdev_type="3" gp_index="37"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[27-27]" pci_busid="0000:22:04.0" gp_index="38">
      <object type="PCIDev" pci_busid="0000:27:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="39"/>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-3f]" gp_index="40">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[31-37]" pci_busid="0000:30:01.0" gp_index="41">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[32-37]" pci_busid="0000:31:00.0" gp_index="42">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[33-33]" pci_busid="0000:32:00.0" gp_index="43">
      <object type="PCIDev" pci_busid="0000:33:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="44">
       <object type="OSDev" name="rdmap20s0" osdev_type="3" gp_index="45"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[34-34]" pci_busid="0000:32:01.0" gp_index="46">
      <object type="PCIDev" pci_busid="0000:34:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="47">
       <object type="OSDev" name="rdmap21s0" osdev_type="3" gp_index="48"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[35-35]" pci_busid="0000:32:02.0" gp_index="49">
      <object type="PCIDev" pci_busid="0000:35:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="50">
       <object type="OSDev" name="rdmap22s0" osdev_type="3" gp_index="51"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[36-36]" pci_busid="0000:32:03.0" gp_index="52">
      <object type="PCIDev" pci_busid="0000:36:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="53">
       <object type="OSDev" name="rdmap23s0" osdev_type="3" gp_index="54"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[37-37]" pci_busid="0000:32:04.0" gp_index="55">
      <object type="PCIDev" pci_busid="0000:37:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="56"/>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[40-4f]" gp_index="57">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[41-47]" pci_busid="0000:40:01.0" gp_index="58">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[42-47]" pci_busid="0000:41:00.0" gp_index="59">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[43-43]" pci_busid="0000:42:00.0" gp_index="60">
      <object type="PCIDev" pci_busid="0000:43:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="61">
       <object type="OSDev" name="rdmap16s0" osdev_type="3" gp_index="62"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[44-44]" pci_busid="0000:42:01.0" gp_index="63">
      <object type="PCIDev" pci_busid="0000:44:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="64">
       <object type="OSDev" name="rdmap17s0" osdev_type="3" gp_index="65"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[45-45]" pci_busid="0000:42:02.0" gp_index="66">
      <object type="PCIDev" pci_busid="0000:45:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="67">
       <object type="OSDev" name="rdmap18s0" osdev_type="3" gp_index="68"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[46-46]" pci_busid="0000:42:03.0" gp_index="69">
      <object type="PCIDev" pci_busid="0000:46:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="70">
       <object type="OSDev" name="rdmap19s0" osdev_type="3" gp_index="71"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[47-47]" pci_busid="0000:42:04.0" gp_index="72">
      <object type="PCIDev" pci_busid="0000:47:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="73"/>
     </object>
    </object>
   </object>
  </object>
 </object>
 <object type="Package" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" gp_index="74">
  <object type="NUMANode" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" gp_index="75"/>
  <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2" gp_index="76"/>
  <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2" gp_index="77"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[50-5f]" gp_index="78">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[51-57]" pci_busid="0000:50:01.0" gp_index="79">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[52-57]" pci_busid="0000:51:00.0" gp_index="80">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[53-53]" pci_busid="0000:52:00.0" gp_index="81">
      <object type="PCIDev" pci_busid="0000:53:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="82">
       <object type="OSDev" name="rdmap12s0" osdev_type="3" gp_index="83"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[54-54]" pci_busid="0000:52:01.0" gp_index="84">
      <object type="PCIDev" pci_busid="0000:54:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="85">
       <object type="OSDev" name="rdmap13s0" osdev_type="3" gp_index="86"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[55-55]" pci_busid="0000:52:02.0" gp_index="87">
      <object type="PCIDev" pci_busid="0000:55:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="88">
       <object type="OSDev" name="rdmap14s0" osdev_type="3" gp_index="89"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[56-56]" pci_busid="0000:52:03.0" gp_index="90">
      <object type="PCIDev" pci_busid="0000:56:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="91">
       <object type="OSDev" name="rdmap15s0" osdev_type="3" gp_index="92"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[57-57]" pci_busid="0000:52:04.0" gp_index="93">
      <object type="PCIDev" pci_busid="0000:57:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="94"/>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[60-6f]" gp_index="95">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[61-67]" pci_busid="0000:60:01.0" gp_index="96">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[62-67]" pci_busid="0000:61:00.0" gp_index="97">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[63-63]" pci_busid="0000:62:00.0" gp_index="98">
      <object type="PCIDev" pci_busid="0000:63:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="99">
       <object type="OSDev" name="rdmap8s0" osdev_type="3" gp_index="100"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[64-64]" pci_busid="0000:62:01.0" gp_index="101">
      <object type="PCIDev" pci_busid="0000:64:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="102">
       <object type="OSDev" name="rdmap9s0" osdev_type="3" gp_index="103"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[65-65]" pci_busid="0000:62:02.0" gp_index="104">
      <object type="PCIDev" pci_busid="0000:65:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="105">
       <object type="OSDev" name="rdmap10s0" osdev_type="3" gp_index="106"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[66-66]" pci_busid="0000:62:03.0" gp_index="107">
      <object type="PCIDev" pci_busid="0000:66:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="108">
       <object type="OSDev" name="rdmap11s0" osdev_type="3" gp_index="109"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[67-67]" pci_busid="0000:62:04.0" gp_index="110">
      <object type="PCIDev" pci_busid="0000:67:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="111"/>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[70-7f]" gp_index="112">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[71-77]" pci_busid="0000:70:01.0" gp_index="113">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[72-77]" pci_busid="0000:71:00.0" gp_index="114">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[73-73]" pci_busid="0000:72:00.0" gp_index="115">
      <object type="PCIDev" pci_busid="0000:73:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="116">
       <object type="OSDev" name="rdmap4s0" osdev_type="3" gp_index="117"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[74-74]" pci_busid="0000:72:01.0" gp_index="118">
      <object type="PCIDev" pci_busid="0000:74:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="119">
       <object type="OSDev" name="rdmap5s0" osdev_type="3" gp_index="120"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[75-75]" pci_busid="0000:72:02.0" gp_index="121">
      <object type="PCIDev" pci_busid="0000:75:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="122">
       <object type="OSDev" name="rdmap6s0" osdev_type="3" gp_index="123"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[76-76]" pci_busid="0000:72:03.0" gp_index="124">
      <object type="PCIDev" pci_busid="0000:76:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="125">
       <object type="OSDev" name="rdmap7s0" osdev_type="3" gp_index="126"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[77-77]" pci_busid="0000:72:04.0" gp_index="127">
      <object type="PCIDev" pci_busid="0000:77:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="128"/>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-8f]" gp_index="129">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[81-87]" pci_busid="0000:80:01.0" gp_index="130">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[82-87]" pci_busid="0000:81:00.0" gp_index="131">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[83-83]" pci_busid="0000:82:00.0" gp_index="132">
      <object type="PCIDev" pci_busid="0000:83:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="133">
       <object type="OSDev" name="rdmap0s0" osdev_type="3" gp_index="134"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[84-84]" pci_busid="0000:82:01.0" gp_index="135">
      <object type="PCIDev" pci_busid="0000:84:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="136">
       <object type="OSDev" name="rdmap1s0" osdev_type="3" gp_index="137"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[85-85]" pci_busid="0000:82:02.0" gp_index="138">
      <object type="PCIDev" pci_busid="0000:85:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="139">
       <object type="OSDev" name="rdmap2s0" osdev_type="3" gp_index="140"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[86-86]" pci_busid="0000:82:03.0" gp_index="141">
      <object type="PCIDev" pci_busid="0000:86:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" gp_index="142">
       <object type="OSDev" name="rdmap3s0" osdev_type="3" gp_index="143"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[87-87]" pci_busid="0000:82:04.0" gp_index="144">
      <object type="PCIDev" pci_busid="0000:87:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="145"/>
     </object>
    </object>
   </object>
  </object>
 </object>
</object>
</topology>

<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3" gp_index="1">
 <object type="Package" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="2">
  <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="3"/>
  <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="4"/>
  <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1" gp_index="5"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-1f]" gp_index="6">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-16]" pci_busid="0000:10:01.0" gp_index="7">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-16]" pci_busid="0000:11:00.0" gp_index="8">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0" gp_index="9">
      <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="10"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0" gp_index="11">
      <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="12">
       <object type="OSDev" name="mlx5_2" osdev_type="3" gp_index="13"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[15-15]" pci_busid="0000:12:02.0" gp_index="14">
      <object type="PCIDev" pci_busid="0000:15:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="15"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[16-16]" pci_busid="0000:12:03.0" gp_index="16">
      <object type="PCIDev" pci_busid="0000:16:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="17">
       <object type="OSDev" name="mlx5_3" osdev_type="3" gp_index="18"/>
      </object>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[20-2f]" gp_index="19">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[21-26]" pci_busid="0000:20:01.0" gp_index="20">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[22-26]" pci_busid="0000:21:00.0" gp_index="21">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" gp_index="22">
      <object type="PCIDev" pci_busid="0000:23:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="23"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" gp_index="24">
      <object type="PCIDev" pci_busid="0000:24:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="25">
       <object type="OSDev" name="mlx5_0" osdev_type="3" gp_index="26"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[25-25]" pci_busid="0000:22:02.0" gp_index="27">
      <object type="PCIDev" pci_busid="0000:25:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="28"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[26-26]" pci_busid="0000:22:03.0" gp_index="29">
      <object type="PCIDev" pci_busid="0000:26:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="30">
       <object type="OSDev" name="mlx5_1" osdev_type="3" gp_index="31"/>
      </object>
     </object>
    </object>
   </object>
  </object>
 </object>
 <object type="Package" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" gp_index="32">
  <object type="NUMANode" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" gp_index="33"/>
  <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2" gp_index="34"/>
  <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2" gp_index="35"/>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-3f]" gp_index="36">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[31-36]" pci_busid="0000:30:01.0" gp_index="37">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[32-36]" pci_busid="0000:31:00.0" gp_index="38">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[33-33]" pci_busid="0000:32:00.0" gp_index="39">
      <object type="PCIDev" pci_busid="0000:33:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="40"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[34-34]" pci_busid="0000:32:01.0" gp_index="41">
      <object type="PCIDev" pci_busid="0000:34:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="42">
       <object type="OSDev" name="mlx5_10" osdev_type="3" gp_index="43"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[35-35]" pci_busid="0000:32:02.0" gp_index="44">
      <object type="PCIDev" pci_busid="0000:35:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="45"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[36-36]" pci_busid="0000:32:03.0" gp_index="46">
      <object type="PCIDev" pci_busid="0000:36:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="47">
       <object type="OSDev" name="mlx5_9" osdev_type="3" gp_index="48"/>
      </object>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[40-4f]" gp_index="49">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[41-46]" pci_busid="0000:40:01.0" gp_index="50">
    <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[42-46]" pci_busid="0000:41:00.0" gp_index="51">
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[43-43]" pci_busid="0000:42:00.0" gp_index="52">
      <object type="PCIDev" pci_busid="0000:43:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="53"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[44-44]" pci_busid="0000:42:01.0" gp_index="54">
      <object type="PCIDev" pci_busid="0000:44:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="55">
       <object type="OSDev" name="mlx5_4" osdev_type="3" gp_index="56"/>
      </object>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[45-45]" pci_busid="0000:42:02.0" gp_index="57">
      <object type="PCIDev" pci_busid="0000:45:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" gp_index="58"/>
     </object>
     <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[46-46]" pci_busid="0000:42:03.0" gp_index="59">
      <object type="PCIDev" pci_busid="0000:46:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" gp_index="60">
       <object type="OSDev" name="mlx5_5" osdev_type="3" gp_index="61"/>
      </object>
     </object>
    </object>
   </object>
  </object>
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[50-5f]" gp_index="62">
   <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[51-51]" pci_busid="0000:50:01.0" gp_index="63">
    <object type="PCIDev" pci_busid="0000:51:00.0" pci_type="0680 [10de:22a3] [0000:0000] 00" gp_index="64"/>
   </object>
  </object>
 </object>
</object>
</topology>
